from loopq_worker.cli import main

main()
