from pplcrowd.cli import main

main()
