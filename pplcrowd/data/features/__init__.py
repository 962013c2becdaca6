"""The items' features: tables, texts, images and tokens, and how they are prepared for a network."""
