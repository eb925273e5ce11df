from xlalite._command.main import main

main()
