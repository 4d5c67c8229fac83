"""Conversion of the library's options to click options, and of parsed parameters to an estimator."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from nrl_fast.io.options import READ_OPTIONS
from nrl_fast.models.methods import METHODS, get_method_class
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.options import Option, resolve_options

if TYPE_CHECKING:
    from nrl_fast.models.base import Model


class ReadOption(click.Option):
    """A read option. The help lists these under their own heading, since most files need none of them."""

    def require_file(self, params: dict[str, Any]) -> None:
        """Raise InputError if this option is set without a file that it applies to."""
        name = str(self.name)
        roles = {*READ_OPTIONS[name].files}
        if name == "bipartite":  # it also determines the prefix of the ids in the node files
            roles.update(READ_OPTIONS["side"].files)
        if params.get("target") and roles == {"labels"}:  # the labels are a column of the network's input
            return
        if params[name] not in (None, ()) and not any(params.get(role) for role in roles):
            flag = self.secondary_opts[0] if params[name] is False else self.opts[0]
            files = " or ".join(role for role in READ_OPTIONS[name].files if role in params)
            raise InputError(f"{flag} applies only to a file of {files}, and none was given. Leave it out.")


class Command(click.Command):
    """A command that rejects repeated or inapplicable options, which click would silently ignore."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        occurrence_counts = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        remaining_args = super().parse_args(ctx, args)
        for parameter, count in occurrence_counts.items() if not ctx.resilient_parsing else ():
            is_switch = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
            if count > 1 and not parameter.multiple and not is_switch:
                flags = " / ".join([parameter.opts[-1], *parameter.secondary_opts])
                raise click.UsageError(f"{flags} takes one value, but was given {count} times.", ctx)
        return remaining_args

    def invoke(self, ctx: click.Context) -> Any:
        walks = ctx.params.get("from_walks")  # --from-walks replaces EDGES
        if ctx.params.get("dataset") is None:  # --dataset rejects all read options itself
            for parameter in self.params:
                if isinstance(parameter, ReadOption):
                    parameter.require_file(ctx.params | ({"edges": walks} if walks else {}))
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, is_read_section in (("Options", False), ("Options for reading files", True)):
            options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
            records = [
                record
                for option in options
                if isinstance(option, ReadOption) == is_read_section and (record := option.get_help_record(ctx))
            ]
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def combine_decorators(decorators: list[Callable]) -> Callable:
    """Return one decorator that applies `decorators` as if they were written from top to bottom."""

    def decorate(function: Callable) -> Callable:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def build_click_option(name: str, spec: Option, **click_options: Any) -> Callable:
    """Return a click option for `spec`. It defaults to None, so that defaults are defined only in the library."""
    flag = get_flag(name)
    click_options = {"help": spec.help, "default": None, "multiple": spec.multiple} | click_options
    if spec.value_type is bool:
        return click.option(
            flag if spec.default is False else f"{flag}/{get_flag(name, False)}", name, is_flag=True, **click_options
        )
    if spec.choices:
        return click.option(flag, name, type=click.Choice(spec.choices, case_sensitive=False), **click_options)
    value_type, metavar = {int: (int, "N"), float: (float, "X")}.get(spec.value_type, (str, None))
    return click.option(flag, name, type=value_type, metavar=spec.metavar or metavar, **click_options)


def add_parameter_options(*methods: str, only: Collection[str] | None = None) -> Callable:
    """Return a decorator that adds an option for each parameter of `methods`. Unset options are None."""
    specs_by_name: dict[str, dict[str, Option]] = {}
    for method in methods:
        for name, spec in _get_method_options(method).items():
            if only is None or name in only:
                specs_by_name.setdefault(name, {})[method] = spec
    return combine_decorators(
        [_build_shared_option(name, specs, len(methods)) for name, specs in specs_by_name.items()]
    )


def build_model(method: str, params: dict[str, Any], inherited: dict[str, Any] | None = None) -> Model:
    """Build and validate the estimator, before any file is read. Options set in `params` override `inherited`."""
    method_options = _get_method_options(method)
    for other_method in METHODS if "method" in params else ():
        for name in _get_method_options(other_method):
            if name not in method_options and params[name] not in (None, ()):
                raise InputError(f"{get_flag(name)} is an option of {other_method}, not of {method}.")
    explicit_params = {name: params[name] for name in method_options if params.get(name) not in (None, ())}
    model = get_method_class(method)(**(inherited or {}) | explicit_params | {"verbose": not params["quiet"]})
    resolve_options(model)
    return model


def _get_method_options(method: str) -> dict[str, Option]:
    """Return the options of `method`, except `verbose`, which --quiet controls."""
    return {name: spec for name, spec in get_method_class(method).get_options().items() if name != "verbose"}


def _build_shared_option(name: str, specs: dict[str, Option], method_count: int) -> Callable:
    """Return one option for a parameter that several methods may have, with the union of their choices."""
    spec = next(iter(specs.values()))
    choices = tuple(dict.fromkeys(choice for method_spec in specs.values() for choice in method_spec.choices))
    value_labels = {True: "on", False: "off"} if spec.value_type is bool else {}
    defaults = "; ".join(
        f"{preset}: {value_labels.get(value, value)}" for preset, value in spec.get_preset_defaults().items()
    )
    help = (
        spec.help + f"  [{defaults}]" * bool(defaults)
        if method_count == 1
        else f"As in `train`, for {', '.join(specs)}."
    )
    return build_click_option(name, replace(spec, choices=choices), help=help)
