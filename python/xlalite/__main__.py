from xlalite._command import main

main()
