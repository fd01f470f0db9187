from polyspan.cli.main import main

main()
