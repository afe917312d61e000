from elbowroom.cli.main import main

main()
