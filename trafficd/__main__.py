from trafficd.cli import main

main()
