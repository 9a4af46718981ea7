def canonical(label): return label.strip()
