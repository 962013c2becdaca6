"""The scikit-learn style interface. Its public names are exported by `pplcrowd` itself."""
