import numpy as np
import skimage.data
import torch
from PIL import Image

from scripts.subject_training import label, train
from scripts.subject_training.network import SubjectSegmenter


def test_labels_cover_the_person_and_train_the_segmenter(tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    for name in "ab":
        Image.fromarray(skimage.data.astronaut()).save(tmp_path / f"photos/{name}.png")
    label.main(["--data", str(tmp_path / "photos"), "--output", str(tmp_path / "labels")])
    (image, labels), _ = train.load_samples(tmp_path / "labels")
    assert (labels[60, 112], labels[30, 220]) == (255, 0)

    monkeypatch.setattr(train, "BATCH_SIZE", 4)
    arguments = ["--labels", str(tmp_path / "labels"), "--output", str(tmp_path / "model")]
    assert train.main([*arguments, "--max-steps", "60", "--learning-rate", "3e-3"]) == 0
    with torch.no_grad():
        batch = torch.from_numpy(image).permute(2, 0, 1)[None] / 255
        logits = SubjectSegmenter.from_pretrained(tmp_path / "model")(batch, 0 * batch[:, :1])[0, 0]
    assert np.corrcoef(logits.flatten(), labels[2::4, 2::4].ravel())[0, 1] > 0.5
