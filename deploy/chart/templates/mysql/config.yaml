{{- if eq .Values.database.type "bundled" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "elbowroom.metadata" (list . "mysql") | nindent 2 }}
data:
  my.cnf: |
    [mysqld]
    socket = /run/mysqld/mysqld.sock
    pid_file = /run/mysqld/mysqld.pid
    secure_file_priv = NULL
    mysqlx = OFF
    # Nothing replicates from this server, and a binary log would outgrow the data.
    skip_log_bin
    # With no names, root@localhost is the socket alone. With no cache, TCP probes get no host blocked.
    skip_name_resolve
    host_cache_size = 0
    {{- range $option, $value := .Values.mysql.config }}
    {{ $option }} = {{ kindIs "string" $value | ternary $value (toJson $value) }}
    {{- end }}
  start.sh: |
    {{- .Files.Get "files/start-mysql.sh" | trim | nindent 4 }}
{{- end }}
