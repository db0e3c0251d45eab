"""The routes that erase, and that send dead letters again."""

from aiohttp import web
from msgspec import Struct

from forewarn.gateway.auth import GRANT
from forewarn.gateway.http import Refused, json_response, parsed, read_body
from forewarn.gateway.messages import Erasure, Resending
from forewarn.gateway.reading import Lanes
from forewarn.gateway.route import Body, Route
from forewarn.history.dead_letter_list import find_dead_letters
from forewarn.history.erasure import Erased, erase
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.streams.ingest import Ingest
from forewarn.streams.resend import Resent, resend


class ResentLetters(Struct):
    items: list[Resent]


class Admin:
    def __init__(self, ingest: Ingest, lanes: Lanes) -> None:
        self._ingest = ingest
        self._lanes = lanes

    def routes(self) -> list[Route]:
        faults = {
            400: Body("The request is wrong."),
            503: Body("History or Kafka did not finish. Send the request again."),
        }
        erasing = Route(
            "POST",
            "/v1/erase",
            self._post_erase,
            ("admin",),
            operation="postErase",
            summary="Remove a subject's runs, or one run, for good.",
            request=Body("What to erase.", [Erasure]),
            responses={200: Body("History no longer holds it.", [Erased]), **faults},
        )
        resending = Route(
            "POST",
            "/v1/dead-letters/resend",
            self._post_resend,
            ("admin",),
            all_fleets=True,
            operation="postResend",
            summary="Send dead letters again.",
            request=Body("Which.", [Resending]),
            responses={
                200: Body("What came of each.", [ResentLetters]),
                404: Body("An id is unknown, and none was sent."),
                **faults,
            },
        )
        return [erasing, resending]

    async def _post_erase(self, request: web.Request) -> web.Response:
        grant, asked = request[GRANT], parsed(await read_body(request), Erasure)
        fleets = None if grant.fleets is None else sorted(grant.fleets)
        if fleet := asked.fleet or (asked.run_id and DEFAULT_FLEET):
            grant.need_fleet(fleet)
            fleets = [fleet]
        erased = await self._lanes.erasures.look_up(
            lambda history: erase(
                history, subject=asked.subject, run_id=asked.run_id, fleets=fleets
            )
        )
        return json_response(erased)

    async def _post_resend(self, request: web.Request) -> web.Response:
        ids = parsed(await read_body(request), Resending).ids
        letters = await self._lanes.searches.look_up(lambda h: find_dead_letters(h, ids))
        if unknown := sorted(set(ids) - {letter.id for letter in letters}):
            raise Refused(404, f"history has no dead letter {unknown[0][:300]!r}. None was sent")
        return json_response(ResentLetters(await resend(letters, self._ingest)))
