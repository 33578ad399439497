"""Places waiting jobs on nodes."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from mulligan.engine.scheduling.backlog import Backlog, Line, Obstacle, Waiter
from mulligan.engine.scheduling.bookings import Booking, Seat
from mulligan.engine.scheduling.feasibility import Prospects, Sizer
from mulligan.engine.scheduling.fit import FleetView, copies
from mulligan.engine.scheduling.node_set import Fleet, Node
from mulligan.engine.scheduling.queues import QueueTree
from mulligan.engine.scheduling.reservations import Reservation, choose_nodes, could_host, scarce_part
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import CPU, GPU, Amounts

# For jobs that need GPUs or the like, which may wait long without holding cpu. As many again for the rest.
MOST_RESERVATIONS = 16
_MOST_OVERDUE = 128
# A pass is bounded in steps. Looking at this many nodes or lanes counts as one.
_NODES_PER_STEP = 25
_LANES_PER_STEP = 10


class Scheduler:
    def __init__(self, config: Config, sizer: Sizer = lambda _, shape: shape.memory) -> None:
        self.config = config
        self.queues = QueueTree(config)
        self.backlog = Backlog()
        self.fleet = Fleet()
        self.bookings: dict[str, Booking] = {}
        self.running_by_set: dict[tuple[str, str], int] = {}
        self.reservations: dict[Line, Reservation] = {}
        # Lines found to fit nowhere since the caller last emptied this.
        self.misfits: dict[Line, None] = {}
        self.pass_unfinished = False
        self.prospects = Prospects(self.fleet, sizer)
        # Queues and templates whose learned size may have changed.
        self.relearned: set[tuple[str, str]] = set()
        self._overdue: list[Line] | None = None
        self._fleet_changed = False

    def configure(self, config: Config) -> None:
        self.config = config
        before = {leaf: leaf.backoff for leaf in self.queues.leaves.values()}
        self.queues.configure(config)
        self.backlog.review_backoffs({leaf for leaf, backoff in before.items() if leaf.backoff != backoff})
        cordoned = set(config.cordoned)
        for node in list(self.fleet.nodes.values()):
            if node.cordoned != (node.name in cordoned):
                self.set_node(node.name, node.spec, node.away_since)
        self._fleet_changed = True

    def set_node(self, name: str, spec: NodeSpec | None, away_since: float | None = None) -> None:
        """A node joined, changed or went away. With no spec it is forgotten."""
        node = self.fleet.node(name)
        for line, reservation in list(self.reservations.items()):
            if node in reservation.nodes:
                self._end_reservation(line)
        self.fleet.update(node, spec, away_since=away_since, cordoned=name in self.config.cordoned)
        self._fleet_changed = True

    def quarantine(self, nodes: tuple[str, ...]) -> None:
        self.prospects.quarantined = nodes
        self._fleet_changed = True

    def view(self) -> FleetView:
        return FleetView(
            nodes=tuple(self.fleet.specs),
            limits={
                name: queue.max_resources for name, queue in self.config.queues.items() if queue.max_resources
            },
            wait_for_nodes=self.config.settings.wait_for_nodes,
        )

    def add(
        self, job: str, queue: str, job_set: str, shape: Shape, priority: float, age: int, now: float
    ) -> Line:
        """Replaces whatever the job held or asked for."""
        waiter = self.backlog.waiters.get(job)
        if waiter and (waiter.lane.line.key, waiter.lane.job_set.name, waiter.age) == (
            (queue, shape.key),
            job_set,
            age,
        ):
            self.backlog.reprioritize(waiter, priority)
            return waiter.lane.line
        self.remove(job)
        line = self.backlog.line(self.queues.leaf(queue), shape, now)
        self.backlog.add(job, line, job_set, priority, age)
        return line

    def recover(self, booking: Booking) -> None:
        """The job says that it runs there, so it does, even if that overbooks a node."""
        self.remove(booking.job)
        self.bookings[booking.job] = booking
        for seat in booking.seats:
            self._sit(self.fleet.node(seat.node), booking.job, booking.resources, seat)
        self._charge(booking, +1)

    def remove(self, job: str) -> None:
        if waiter := self.backlog.waiters.get(job):
            self._stop_waiting(waiter)
        elif booking := self.bookings.pop(job, None):
            self._charge(booking, -1)
            for seat in booking.seats:
                node = self.fleet.nodes[seat.node]
                self.fleet.take(node, booking.resources, -1)
                for gpu in seat.gpus:
                    node.gpus_in_use.remove(gpu)
                node.jobs[job] -= 1
                if not node.jobs[job]:
                    del node.jobs[job]
                    self.fleet.drop_if_unused(node)

    def place(self, now: float, most_steps: int) -> list[Booking]:
        """One pass, or as much of one as the steps allow."""
        self._overdue = None
        self._notice_fleet_changes()
        self._resize_lines()
        self.backlog.end_backoffs(now)
        placed = self._serve_reservations(now)
        self._wake_lines()
        steps = self.prospects.nodes_seen = 0
        self.pass_unfinished = True
        while self.pass_unfinished and steps + self.prospects.nodes_seen // _NODES_PER_STEP < most_steps:
            steps += 1
            if lanes := self.backlog.rerank():
                steps += lanes // _LANES_PER_STEP
            elif job := self.queues.next_job():
                placed += self._try(self.backlog.waiters[job], now)
            else:
                self.pass_unfinished = False
        if not self.pass_unfinished:
            self.backlog.begin_backoffs(now)
        return placed

    def _try(self, waiter: Waiter, now: float) -> list[Booking]:
        room = self._find_room(waiter.lane.line)
        if isinstance(room, Obstacle):
            self._park(waiter.lane.line, room)
        elif not self._reserve_ahead_of(waiter, room, now):
            return [self._start(waiter, room, now)]
        return []

    def _notice_fleet_changes(self) -> None:
        if not self._fleet_changed:
            return
        self._fleet_changed = False
        self.prospects.known.clear()
        self.misfits.clear()
        self.queues.resize(self.fleet.open_total)
        for line in list(self.backlog.parked):
            self.backlog.wake(line)

    def _resize_lines(self) -> None:
        for line in self.backlog.lines.values() if self.relearned else ():
            if line.asked.sizing and (line.queue.name, line.asked.sizing.template) in self.relearned:
                self.prospects.known.pop(line, None)
                self.misfits.pop(line, None)
                if line.obstacle:
                    self.backlog.wake(line)
        self.relearned.clear()

    def _serve_reservations(self, now: float) -> list[Booking]:
        """Oldest first, each seeing only the holds of older ones, so none can block another for good."""
        placed = []
        for reservation in self.reservations.values():
            reservation.let_go(self.fleet)
        for line, reservation in list(self.reservations.items()):
            room = self._find_room(line)
            avoid = self.prospects.avoided_by(line)
            if avoid is None or not all(could_host(node, line.shape, avoid) for node in reservation.nodes):
                self._end_reservation(line)
            elif isinstance(room, Obstacle) or reservation.waiter.lane.job_set.backoff_deadline is not None:
                if now >= reservation.review_at:
                    reservation.review(avoid, self.fleet, self.bookings, now)
                reservation.hold(self.fleet)
            else:
                placed.append(self._start(reservation.waiter, room, now))
        return placed

    def _wake_lines(self) -> None:
        """Wakes the parked lines that freed capacity might serve."""
        if not self.fleet.freed:
            return
        most_free: Amounts = {}
        for node in self.fleet.freed:
            for resource, amount in node.free.items():
                most_free[resource] = max(amount, most_free.get(resource, 0))
        self.fleet.freed.clear()
        offered = {resource for resource, amount in most_free.items() if amount > 0} | {CPU}
        for line in list(self.backlog.parked):
            if line.obstacle is Obstacle.ROOM:
                if offered.issuperset(line.total) and copies(line.shape.resources, most_free):
                    self.backlog.wake(line)
            elif line.obstacle is Obstacle.LIMIT and not any(line.queue.short_of(line.total)):
                self.backlog.wake(line)

    def _find_room(self, line: Line) -> list[Node] | Obstacle:
        if (avoid := self.prospects.avoided_by(line)) is None:
            return Obstacle.FLEET
        if any(line.queue.short_of(line.total)):
            return Obstacle.LIMIT
        return self.fleet.find_room(line.shape, avoid) or Obstacle.ROOM

    def _park(self, line: Line, obstacle: Obstacle) -> None:
        self.backlog.park(line, obstacle)
        if obstacle is Obstacle.FLEET:
            self.misfits[line] = None
        self._overdue = None

    def _reserve_ahead_of(self, passer: Waiter, room: list[Node], now: float) -> bool:
        """A job earns a reservation when it is overdue and another is about to pass it."""
        if self._overdue is None:
            self._overdue = list(islice(self._lines_due_a_reservation(now), _MOST_OVERDUE))
        for line in self._overdue:
            if self._is_passed(line, passer, room):
                self.prospects.nodes_seen += len(self.fleet.nodes)
                nodes = choose_nodes(
                    line.shape, self.prospects.avoided_by(line) or (), self.fleet, self.bookings, now
                )
                self._overdue.remove(line)
                if nodes:
                    self._overdue = None
                    self.reservations[line] = Reservation(
                        self.backlog.first_of(line),
                        nodes,
                        now,
                        now + max(self.config.settings.reserve_after, 1),
                    )
                    self.reservations[line].hold(self.fleet)
                return True
        return False

    def _lines_due_a_reservation(self, now: float) -> Iterator[Line]:
        since = now - self.config.settings.reserve_after
        held = Counter(bool(scarce_part(line.total)) for line in self.reservations)
        for line in self.backlog.stalled:
            is_due = line.moved_at <= since and line.obstacle is not Obstacle.FLEET
            if (
                is_due
                and line not in self.reservations
                and held[bool(scarce_part(line.total))] < MOST_RESERVATIONS
            ):
                yield line

    def _is_passed(self, line: Line, passer: Waiter, room: list[Node]) -> bool:
        passing = passer.lane.line
        if line is passing or line.rank or line not in self.backlog.stalled:
            return False
        if line.queue is passing.queue:
            if passer.priority < self.backlog.first_of(line).priority:
                return False
        elif self.queues.goes_before(passing.queue, line.queue):
            return False
        if (avoid := self.prospects.avoided_by(line)) is None:
            return False
        if limits := list(line.queue.short_of(line.total)):
            return any(queue in passing.queue.path and passing.total.get(each) for queue, each in limits)
        if not line.obstacle and self.fleet.find_room(line.shape, avoid):
            return False
        return any(could_host(node, line.shape, avoid) for node in room)

    def _start(self, waiter: Waiter, room: list[Node], now: float) -> Booking:
        line = waiter.lane.line
        resources = line.shape.resources
        seats = []
        for node in room:
            seats.append(Seat(node.name, node.idle_gpus(resources[GPU]) if GPU in resources else ()))
            self._sit(node, waiter.job, resources, seats[-1])
        booking = Booking(
            waiter.job,
            line.queue.name,
            waiter.lane.job_set.name,
            resources,
            tuple(seats),
            now,
            line.asked if line.asked.sizing else None,
        )
        self.bookings[waiter.job] = booking
        self._charge(booking, +1)
        line.moved_at = now
        self.backlog.stalled.pop(line, None)
        self._stop_waiting(waiter)
        return booking

    def _sit(self, node: Node, job: str, resources: Amounts, seat: Seat) -> None:
        self.fleet.take(node, resources)
        node.gpus_in_use += seat.gpus
        node.jobs[job] = node.jobs.get(job, 0) + 1

    def _charge(self, booking: Booking, times: int) -> None:
        total = {resource: amount * len(booking.seats) for resource, amount in booking.resources.items()}
        self.queues.charge(self.queues.leaf(booking.queue), total, times)
        key = booking.queue, booking.job_set
        self.running_by_set[key] = self.running_by_set.get(key, 0) + times
        if not self.running_by_set[key]:
            del self.running_by_set[key]

    def _stop_waiting(self, waiter: Waiter) -> None:
        line = waiter.lane.line
        if line in self.reservations and self.reservations[line].waiter is waiter:
            self._end_reservation(line)
        self.backlog.remove(waiter.job)
        if not line.lanes:
            self.prospects.known.pop(line, None)
            self.misfits.pop(line, None)

    def _end_reservation(self, line: Line) -> None:
        self.reservations.pop(line).let_go(self.fleet)
