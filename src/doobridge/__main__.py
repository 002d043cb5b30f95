from doobridge.cli import main

main()
