"""A speech recogniser, as a package with absolute imports: dilated convolutions, then an encoder and a decoder."""
