"""One file a verb: flags in, tables out."""
