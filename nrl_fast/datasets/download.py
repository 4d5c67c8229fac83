"""The URLs and checksums of the published files, and their download."""

import hashlib
import os
from pathlib import Path

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.paths import expand_user_path
from nrl_fast.runtime.progress import log

HOST = "https://raw.githubusercontent.com"
# The repository's owner has two names, and the redirect between them may be removed.
_TRIDNR_PATHS = [
    f"{owner}/TriDNR/d8173798c1446a9a8259248d55e791d70b64787e/data" for owner in ("TrustAGI-Lab", "GRAND-Lab")
]
_GNN_BENCHMARK_PATH = "shchur/gnn-benchmark/1e72912a0810cdf27ae54fd589a3b43358a2b161/data/npz"
URL_PATHS = {
    "citeseer-m10": [f"{root}/M10" for root in _TRIDNR_PATHS],
    "dblp": [f"{root}/dblp" for root in _TRIDNR_PATHS],
    "cora": [_GNN_BENCHMARK_PATH],
    "citeseer": [_GNN_BENCHMARK_PATH],
    "pubmed": ["kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"],
    "wiki": ["karenlatong/AGC-master/7425be3b6b9cc2b0adaf65b184f3cbb9beb1af7b"],
}
SHA256 = {
    "citeseer-m10/adjedges.txt": "4548d0f8b53a38c782a348f1465ab4ae8358f1a3b5ee1ecc69607c0cac292388",
    "citeseer-m10/docs.txt": "d26da5fbad3c6eefeb5a0fe8606890a6c6587a30496fa7b6f58d495f30af4ec8",
    "citeseer-m10/labels.txt": "54bb8782049752257ab64e4a3f75dd09cd9b872b52ef643b0860002797a6e4a3",
    "citeseer/citeseer.npz": "280278b21b434c047922e8389518861416fb3ad39389c27865ff0e6bbb0aaab7",
    "cora/cora.npz": "068e22d90c3849b4057dfb05851741428992af058efcd4e7ebb4186f3d581de2",
    "dblp/adjedges.txt": "438e4c6e323ad64cc8e4888d12a7235152157c8e9d5eb572251dad91f1f494e4",
    "dblp/docs.txt": "b3bd5f07581d852d6a459474dad0caad4c78aafbfa1da523eb7c7f3dba626281",
    "dblp/labels.txt": "442564c7cc0eff24ff0a4763faf9f7f3d048027acd511da1e0276f276575b358",
    "pubmed/ind.pubmed.allx": "508e538e2abdccdd54c4d3e9f49d638b4af7107d85845f66ddea5a5152658b7e",
    "pubmed/ind.pubmed.ally": "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
    "pubmed/ind.pubmed.graph": "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
    "pubmed/ind.pubmed.test.index": "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
    "pubmed/ind.pubmed.tx": "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
    "pubmed/ind.pubmed.ty": "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
    "wiki/wiki.mat": "1b59b0b19cbf398bbc5c1c940f3c262300bcd56dae04890094666f9d220533b3",
}


def fetch_file(dataset: str, file_name: str) -> Path:
    """Return the path of a file with a verified checksum: in NRL_FAST_DATA, or else downloaded to the user's cache."""
    relative_path = f"{dataset}/{file_name}"
    local_path = (
        expand_user_path(os.environ["NRL_FAST_DATA"]) / relative_path if os.environ.get("NRL_FAST_DATA") else None
    )
    if local_path and local_path.is_file():
        if hashlib.sha256(local_path.read_bytes()).hexdigest() != SHA256[relative_path]:
            raise InputError(f"{local_path} is not the published file: its checksum differs. Replace it or remove it.")
        return local_path

    import pooch

    cache_directory, failures = Path(pooch.os_cache("nrl-fast")) / dataset, []
    pooch.get_logger().setLevel("WARNING")
    for url in (f"{HOST}/{url_path}/{file_name}" for url_path in URL_PATHS[dataset]):
        if not (cache_directory / file_name).is_file():
            log.info(f"Downloading {url} to {cache_directory}")
        try:
            return Path(pooch.retrieve(url, f"sha256:{SHA256[relative_path]}", file_name, cache_directory))
        except ValueError:
            reason = "the downloaded file has the wrong checksum"
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            reason = f"HTTP status {status}" if status else error.strerror or "the server cannot be reached"
        failures.append(f"{url} ({reason})")
    raise InputError(
        f"Cannot download {' or '.join(failures)} to {cache_directory}. To work offline, put the file at "
        f"{relative_path} in the directory that the environment variable NRL_FAST_DATA names, or use the data set "
        "stdlib."
    )
