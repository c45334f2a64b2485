from podyard_cli.main import main

main()
