from knownby.cli import main

raise SystemExit(main())
