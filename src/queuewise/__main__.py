from queuewise.cli import main

main()
