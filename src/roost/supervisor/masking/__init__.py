"""What is masked beside the keys that Roost holds, and the exits that need more than a replacement in text."""
