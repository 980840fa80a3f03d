"""Sites that use other packages as their own docs say, with our one line added. `packages` serves them."""
