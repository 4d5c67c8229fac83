"""Results reported in the two papers, in percent unless noted. None was measured here."""

MRNR_PAPER = "A Network Representation Learning Model Based on Multiple Remodeling of Node Attributes"
DANRL_PAPER = "Attribute Network Representation Learning with Dual Autoencoders"

# MRNR's Table 3: accuracy when training on 10% to 90% of the labels. Its "Citeseer" is citeseer-m10.
CLASSIFICATION = {
    "citeseer-m10": {
        "DeepWalk": (55.89, 59.30, 60.89, 61.48, 62.19, 62.30, 62.62, 62.33, 63.95),
        "LINE": (42.64, 47.06, 48.04, 49.57, 50.43, 51.02, 51.18, 53.07, 53.63),
        "GraRep": (39.38, 53.09, 57.85, 59.75, 59.97, 61.05, 61.57, 62.09, 60.89),
        "MFDW": (57.62, 60.79, 62.33, 63.05, 62.96, 63.00, 63.00, 63.48, 64.30),
        "Text Feature": (57.69, 61.30, 62.76, 63.05, 63.48, 63.30, 62.87, 62.19, 63.95),
        "MRNR": (75.76, 77.92, 78.56, 79.15, 79.62, 79.12, 79.18, 79.22, 79.93),
    },
    "dblp": {
        "DeepWalk": (62.26, 64.34, 65.42, 65.98, 66.24, 66.18, 66.60, 67.03, 66.77),
        "LINE": (64.49, 66.53, 67.49, 67.87, 67.98, 68.30, 69.03, 68.89, 68.86),
        "GraRep": (58.92, 65.92, 67.26, 67.92, 68.77, 68.88, 69.26, 69.56, 69.79),
        "MFDW": (65.02, 74.68, 74.88, 75.02, 75.05, 75.13, 75.22, 74.57, 75.51),
        "Text Feature": (66.17, 69.46, 70.49, 71.15, 71.29, 71.44, 71.54, 71.57, 71.83),
        "MRNR": (81.96, 81.82, 83.96, 84.04, 84.88, 85.02, 85.37, 85.33, 84.89),
    },
    "sdblp": {
        "DeepWalk": (79.76, 80.65, 81.88, 81.49, 82.56, 82.35, 82.73, 82.71, 83.37),
        "LINE": (73.79, 77.01, 78.11, 81.49, 79.31, 78.97, 79.63, 78.82, 78.77),
        "GraRep": (80.99, 82.52, 84.14, 84.78, 84.97, 84.17, 85.36, 85.27, 84.95),
        "MFDW": (79.79, 83.08, 84.38, 84.12, 84.53, 84.29, 84.70, 84.55, 84.53),
        "Text Feature": (65.03, 71.23, 72.64, 73.86, 74.54, 75.07, 75.14, 76.00, 75.33),
        "MRNR": (82.02, 82.66, 83.85, 84.34, 84.66, 84.56, 84.68, 85.63, 85.37),
    },
}

# DANRL's Table 4: ACC and NMI. None marks a value that the paper omits.
CLUSTERING: dict[str, dict[str, tuple[float, float | None]]] = {
    "DeepWalk": {"cora": (48.2, 32.8), "citeseer": (32.6, 8.8), "pubmed": (54.3, 10.5), "wiki": (38.8, 22.3)},
    "node2vec": {"cora": (64.7, 35.6), "citeseer": (45.1, 10.1), "pubmed": (66.4, 12.7), "wiki": (37.9, None)},
    "LINE": {"cora": (47.9, 43.3), "citeseer": (39.1, 22.5), "pubmed": (66.1, 38.7), "wiki": (40.9, None)},
    "TADW": {"cora": (59.9, 44.3), "citeseer": (45.5, 29.0), "pubmed": (51.1, 24.4), "wiki": (31.1, 11.8)},
    "DANE": {"cora": (70.2, 63.0), "citeseer": (47.9, 42.2), "pubmed": (69.4, 30.8), "wiki": (47.3, 49.9)},
    "AANE": {"cora": (44.5, 16.1), "citeseer": (44.7, 14.3), "pubmed": (45.1, None), "wiki": (43.2, None)},
    "GAE": {"cora": (61.6, 49.0), "citeseer": (36.7, 22.3), "pubmed": (63.1, 24.8), "wiki": (37.7, 37.4)},
    "VGAE": {"cora": (55.4, 40.7), "citeseer": (37.7, 28.1), "pubmed": (62.7, 33.3), "wiki": (44.4, 29.9)},
    "DANRL": {"cora": (77.5, 69.5), "citeseer": (70.5, 45.8), "pubmed": (70.9, 32.6), "wiki": (46.8, 49.7)},
}

# DANRL's Table 5: seconds for one epoch, on a Core i7-7700 with a GeForce GTX 1060Ti.
EPOCH_SECONDS = {
    "DeepWalk": {"cora": 0.6298, "citeseer": 1.2638, "pubmed": 32.7469, "wiki": 1.4997},
    "TADW": {"cora": 0.8546, "citeseer": 1.6376, "pubmed": 30.5875, "wiki": 53.3486},
    "GAE": {"cora": 0.5554, "citeseer": 0.9978, "pubmed": 22.9045, "wiki": 17.2567},
    "VGAE": {"cora": 0.5063, "citeseer": 0.9056, "pubmed": 20.0006, "wiki": 16.4976},
    "DANRL": {"cora": 0.4602, "citeseer": 0.8547, "pubmed": 17.4906, "wiki": 18.6905},
}

# DANRL's Table 6: ACC by channel.
CHANNELS = {
    "structure": {"cora": 66.6, "citeseer": 69.9, "pubmed": 50.6},
    "attribute": {"cora": 75.3, "citeseer": 69.2, "pubmed": 67.3},
    "both": {"cora": 77.5, "citeseer": 70.5, "pubmed": 70.9},
}

# DANRL's Table 3: the filter's depth and the learning rate.
DANRL_SETTINGS = {"cora": (8, 1e-3), "citeseer": (3, 3e-3), "pubmed": (35, 1e-4), "wiki": (1, 1e-3)}

# The query title of MRNR's Table 4.
CASE_TITLE = "Quantum Field Theory as Dynamical System"
