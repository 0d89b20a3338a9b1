"""Matrix products, which convolutions, attention and recurrent layers are built on."""
