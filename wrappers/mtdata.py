"""Corpus download by mtdata id. As `__main__`, this runs mtdata with TLS verification forced."""

import re
import runpy
import shutil
import sys
from typing import Any

from unflicker.common import extras
from unflicker.common.errors import UnflickerError
from unflicker.common.subprocesses import run_supervised
from unflicker.formats.corpus.parallel import Corpus


def download_corpus(dataset_id: str, languages: tuple[str, str], corpus: Corpus) -> None:
    """Write the dataset to `corpus`, whose paths must have the extension .gz."""
    extras.MTDATA.require()
    from mtdata.iso.bcp47 import bcp47

    directory = corpus.source.parent / "mtdata"
    flags = ["--langs", "-".join(languages), "--train", dataset_id, "--out", directory.name]
    # With one job, every download runs in the process that enforces TLS verification.
    command = [sys.executable, "-m", __name__, "get", *flags, "--compress", "--n-jobs", "1"]
    exit_status, output = run_supervised(command, directory.parent)
    if exit_status:
        cause = output.strip().rpartition("\n")[2]
        raise UnflickerError(
            f"mtdata could not download {dataset_id}: {cause}\nOnly HTTPS with a valid "
            "certificate is used. You can also download the corpus yourself and pass its path."
        )
    for language, output_path in zip(languages, corpus, strict=True):
        part_paths = list(directory.glob(f"train-parts/{dataset_id}.{bcp47(language).lang}*.gz"))
        if len(part_paths) != 1:
            raise UnflickerError(
                f"mtdata wrote {len(part_paths)} files for {language} of {dataset_id}."
            )
        part_paths[0].replace(output_path)
    shutil.rmtree(directory)


def enforce_tls_verification() -> None:
    """Make every request of this process, including redirects, use verified HTTPS.

    mtdata retries a download without verification when verification fails, and lists many corpora
    under HTTP URLs. Neither is configurable.
    """
    from requests import PreparedRequest, Response, Session

    original_send = Session.send

    def send_verified(self: Session, request: PreparedRequest, **options: Any) -> Response:
        request.url = re.sub("(?i)^http:", "https:", request.url or "")
        # This honours the CA certificates in REQUESTS_CA_BUNDLE.
        default_settings = self.merge_environment_settings(request.url, {}, None, True, None)
        return original_send(self, request, **options | {"verify": default_settings["verify"]})

    Session.send = send_verified  # type: ignore[method-assign]


if __name__ == "__main__":
    enforce_tls_verification()
    runpy.run_module("mtdata", run_name="__main__")
