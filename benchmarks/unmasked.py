"""`forewarn`, without the masking of secrets, to show what that costs."""

from forewarn.cli import main
from forewarn.schemas.masking import NO_MASK, SECRETS

if __name__ == "__main__":
    vars(SECRETS).update(vars(NO_MASK))
    main()
