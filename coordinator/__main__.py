from coordinator.cli import main

if __name__ == "__main__":  # A simulation's workers import this module too.
    main()
