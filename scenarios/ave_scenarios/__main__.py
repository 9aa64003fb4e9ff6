from ave_scenarios.cli import main

main()
