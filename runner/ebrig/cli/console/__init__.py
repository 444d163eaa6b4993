"""All that is shown to a person. Text from builds is shown as text, never as markup or escapes."""
