from unflicker.cli.app import main

main()
