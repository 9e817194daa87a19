"""Other people's models: Olmo weights, Hugging Face models and APIs. Each needs an extra."""
