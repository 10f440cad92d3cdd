"""Uploading a model version to the Hugging Face Hub."""

from pathlib import Path

from prefloop.errors import Forbidden, Unavailable


def push_folder(folder: Path, repo: str, *, private: bool, message: str) -> str:
    """Upload `folder` as one commit, with this process's HF_TOKEN, and return the repository's address."""
    from huggingface_hub import HfApi, get_token

    if get_token() is None:
        raise Forbidden("The worker has no HF_TOKEN. Set it to a token that may write to the repository.")
    hub = HfApi()
    try:
        url = hub.create_repo(repo, private=private, exist_ok=True)
        hub.upload_folder(repo_id=repo, folder_path=folder, commit_message=message)
    except Exception as error:  # the hub's client, its HTTP library and its uploader each have their own errors
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            raise Forbidden(f"The worker's HF_TOKEN may not write to {repo}. Use a token that may.") from error
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Unavailable(f"The upload to {repo} failed ({reason}).") from error
    return str(url)
