"""Table 1 of Liu, Fan, Wang and Yu (SIGIR 2021)."""

METRICS = ("recall@5", "ndcg@5", "mrr")  # against 100 sampled negatives

TABLE: dict[str, dict[str, tuple[float, float, float]]] = {
    "beauty": {
        "bpr": (0.3737, 0.2712, 0.2682),
        "lightgcn": (0.3852, 0.2927, 0.2906),
        "sasrec": (0.3963, 0.2949, 0.2907),
        "bert4rec": (0.4143, 0.3128, 0.3098),
        "itemcor": (0.4053, 0.3067, 0.3039),
        "retrain": (0.4311, 0.3257, 0.3209),
        "asrep": (0.4684, 0.3547, 0.3458),
    },
    "phones": {
        "bpr": (0.3862, 0.2849, 0.2831),
        "lightgcn": (0.4498, 0.3394, 0.3218),
        "sasrec": (0.4646, 0.3379, 0.3314),
        "bert4rec": (0.5077, 0.3812, 0.3720),
        "itemcor": (0.4755, 0.3526, 0.3428),
        "retrain": (0.5213, 0.3833, 0.3667),
        "asrep": (0.5573, 0.4193, 0.4026),
    },
}
