"""One module for each way in which a folder can be laid out. `explain.LAYOUTS` lists them."""
