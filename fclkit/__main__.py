"""`python -m fclkit` is the `fclkit` command."""

from fclkit.cli import main

if __name__ == "__main__":
    main()
