from rayolo.cli.app import main

main()
