import asrep


def test_two_epochs_on_beauty_beat_popularity(real_data):
    settings = {"epochs": 2, "dim": 32, "layers": 1, "learning_rate": 0.01}
    models = asrep.evaluate(
        asrep.read_events("beauty"), models=["sasrec", "linear", "popular"], settings=settings
    ).models
    assert models["sasrec"].users == 22_363
    for name in "sasrec", "linear":
        assert 1.5 * models["popular"].full["ndcg@10"] < models[name].full["ndcg@10"] < 0.07
