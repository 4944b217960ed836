from gpfuse.cli import main

main()
