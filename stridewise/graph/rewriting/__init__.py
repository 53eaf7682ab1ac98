"""The third pass: recognises spelled-out primitives, and fuses element-wise work into its producer."""
