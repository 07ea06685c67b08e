from transposer_cli import main

raise SystemExit(main())
