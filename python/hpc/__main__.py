"""The `python -m hpc` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

import hpc
from hpc._export import require_writable
from hpc._huggingface import LoadError, load_config, load_model

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m hpc", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "export a Hugging Face causal language model for hpc-opt"
    export = commands.add_parser(
        "export", help=summary, description=summary, allow_abbrev=False
    )
    export.add_argument(
        "model", metavar="NAME_OR_FOLDER", help="a name on the hub, or a local folder"
    )
    export.add_argument("--batch", type=positive, required=True, help="rows of tokens")
    export.add_argument("--seq", type=positive, required=True, help="tokens in a row")
    export.add_argument(
        "--labels", action="store_true", help="also take labels and return the loss"
    )
    export.add_argument(
        "--meta",
        action="store_true",
        help="read and save no weights; give them to hpc-run with --weights",
    )
    export.add_argument(
        "--dtype", choices=DTYPES, default="f32", help="of the weights (default: f32)"
    )
    export.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.pt2")
    return parser


def run_export(arguments: argparse.Namespace) -> None:
    require_writable(arguments.output)
    config = load_config(arguments.model)
    limit = getattr(config, "max_position_embeddings", None)
    # Rotary positions go on for ever, but a learned table ends.
    if limit and arguments.seq > limit and not hasattr(config, "rope_parameters"):
        raise LoadError(
            f"--seq is {arguments.seq}, but the model has only {limit} positions"
        )
    model = load_model(arguments.model, config, DTYPES[arguments.dtype], arguments.meta)
    ids = torch.zeros(arguments.batch, arguments.seq, dtype=torch.int64)
    inputs = (
        {"input_ids": ids, "labels": ids} if arguments.labels else {"input_ids": ids}
    )
    hpc.export(model, inputs, arguments.output)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        run_export(arguments)
    except (LoadError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except (
        RuntimeError
    ) as error:  # What torch.export raises for a model it cannot trace.
        print(f"error: cannot export {arguments.model}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
