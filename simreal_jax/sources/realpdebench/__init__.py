"""RealPDEBench (Hu, Feng et al., ICLR 2026), from its Arrow or HDF5 layout or from the Hub."""
