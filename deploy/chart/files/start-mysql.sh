# Starts the bundled MySQL. Of its image it needs only mysqld and a shell. The stock entry point sets the password
# once, when the data is made; this sets it at every start, so a kept volume works with a new Secret.
set -eu
mysqld="mysqld --defaults-file=/etc/elbowroom/mysql/my.cnf"
data=/var/lib/mysql/data

if [ ! -d $data ]; then
  # Made aside and moved, so that a start that is cut short leaves no half-made database. root has no password, and
  # can connect only through the socket in this container.
  rm -rf $data.new
  $mysqld --initialize-insecure --datadir=$data.new
  mv $data.new $data
fi

password=$(sed "s/['\\\\]/&&/g" /etc/elbowroom/database/password)
umask 077
cat > /run/mysqld/init.sql <<SQL
CREATE DATABASE IF NOT EXISTS elbowroom;
CREATE USER IF NOT EXISTS elbowroom IDENTIFIED BY '$password';
ALTER USER elbowroom IDENTIFIED BY '$password';
GRANT ALL ON elbowroom.* TO elbowroom;
SQL
exec $mysqld --datadir=$data --init-file=/run/mysqld/init.sql
