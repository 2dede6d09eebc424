"""What a person does with numbered turns: list them, compare them, rewind them and fork from them."""
