"""The fourth pass: gives each tensor a layout and an address, and orders the steps."""
