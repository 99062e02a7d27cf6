"""The one way in: input is checked and converted here, and trusted everywhere below."""
