from ebrig.cli import main

main()
