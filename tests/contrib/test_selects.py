"""`SelectDataset` beside the session's own results, on each database."""

import enum
import random
from datetime import datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import flask
import pytest
import sqlalchemy as sa
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import orm

from exportjobs import Bundle, Column, ConfigError, JobError, Manager, RowsDataset, testing
from exportjobs.contrib.flask import blueprint, export
from exportjobs.contrib.sqlalchemy import SelectDataset
from tests.contrib.shop.files import as_python_rows, can_copy, cells, copies, file_of, tuples

Base = orm.declarative_base()
OLD = datetime(2020, 1, 1, 12, 30)


class Reversed(sa.TypeDecorator):
    impl, cache_ok = sa.String(20), True

    def process_bind_param(self, value, dialect):
        return value and value[::-1]

    def process_result_value(self, value, dialect):
        return value and value[::-1]


class Size(enum.Enum):
    SMALL, LARGE = "s", "l"


class Customer(Base):
    __tablename__ = "customers"
    id = sa.Column(sa.Integer, primary_key=True)
    name = sa.Column(sa.String(20))


class Note(Base):
    __tablename__ = "notes"
    id = sa.Column(sa.Integer, primary_key=True)
    order_id = sa.Column(sa.ForeignKey("orders.id"))
    text = sa.Column(sa.String(20))


class Order(Base):
    __tablename__ = "orders"
    id = sa.Column(sa.Integer, primary_key=True)
    customer_id = sa.Column(sa.ForeignKey("customers.id"))
    total = sa.Column("amount", sa.Numeric(8, 2))
    weight = sa.Column(sa.Float(53))
    is_gift = sa.Column(sa.Boolean)
    at = sa.Column(sa.DateTime)
    data = sa.Column(sa.JSON)
    secret = sa.Column(Reversed)
    size = sa.Column(sa.Enum(Size))
    customer = orm.relationship(Customer)
    notes = orm.relationship(Note, order_by=Note.text.desc())

    @property
    def label(self):
        return f"Order {self.id}"


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def shop(request, tmp_path):
    if request.param == "sqlite":
        engine = sa.create_engine(f"sqlite:///{tmp_path}/shop.db")
    else:
        url = request.getfixturevalue(request.param).create_database()
        driver = "psycopg2" if sa.__version__.startswith("1.") else "psycopg"
        url = url.replace("postgresql:", f"postgresql+{driver}:").replace("mysql:", "mysql+pymysql:")
        in_utc = {"options": "-c timezone=UTC -c datestyle=ISO,MDY -c intervalstyle=postgres"}
        engine = sa.create_engine(url, connect_args=in_utc if request.param == "postgres" else {})
    Base.metadata.create_all(engine)
    make, choose = orm.sessionmaker(engine), random.Random(22).choice
    with make.begin() as session:
        customers = [Customer(id=1, name="Ann"), Customer(id=2, name="bob"), None]
        for number in range(1, 13):
            order = Order(id=number, customer=customers[number % 3], at=OLD + timedelta(number), secret="abc")
            order.total, order.weight = choose([Decimal("19.90"), Decimal(5), None]), choose([0.1, 2.5, None])
            order.is_gift, order.size = choose([True, False, None]), choose([*Size, None])
            order.data = choose([{"a": [1, "é"]}, "7", None])
            order.notes = [Note(text=text) for text in "xyz"[: number % 4]]
            session.add(order)
        is_fast = can_copy(session.connection().connection.dbapi_connection)

    def dataset(select, *columns, **options):
        return SelectDataset("d", select, session=make, columns=columns, **options)

    yield SimpleNamespace(engine=engine, make=make, dataset=dataset, is_fast=is_fast)
    assert getattr(engine.pool, "checkedout", int)() == 0
    engine.dispose()


STEPS = [
    lambda select: select.where(Order.weight > 0.1),
    lambda select: select.where(Order.id.in_([1, 2, 3, 5, 7, 10, 11])),
    lambda select: select.join(Order.notes),
    lambda select: select.options(orm.with_loader_criteria(Note, Note.text != "x")),
    lambda select: select.options(orm.with_loader_criteria(Customer, Customer.name != "Ann")),
    lambda select: select.options(orm.selectinload(Order.notes.and_(Note.text != "y"))),
    lambda select: select.options(orm.joinedload(Order.customer)),
    lambda select: select.order_by(None).order_by(Order.at.desc()),
    lambda select: select.limit(6).offset(1),
]
COLUMNS = [
    *(
        (Column(name), lambda order, name=name: getattr(order, name))
        for name in ("total", "weight", "is_gift", "at", "data", "secret", "size", "label", "customer_id")
    ),
    (Column("customer__name"), lambda order: order.customer and order.customer.name),
    (Column("notes__text", join=","), lambda order: [note.text for note in order.notes]),
    (Column("twice", value=lambda order: order.id * 2), lambda order: order.id * 2),
]
TESTS = {"total": {"gt": 5, "or_null": True}, "customer__name": {"contains": "B"}, "at": {"gte": "2020-01-05"}}


def test_the_file_equals_what_the_objects_hold(shop):
    dice, fast = random.Random(5), 0
    for number in range(40):
        select = sa.select(Order).order_by(Order.id)
        for step in STEPS:
            select = step(select) if dice.random() < 0.2 else select
        chosen = [(Column("id"), lambda order: order.id), *dice.sample(COLUMNS, dice.randint(1, 3))]
        names = [column.name for column, _ in chosen]
        request = {"where": {name: TESTS[name] for name in names if name in TESTS and dice.random() < 0.5}}
        if names[1] not in ("data", "notes__text") and dice.random() < 0.4:
            request["order_by"] = [f"{names[1]} desc", "id"]
        with shop.make() as session:
            orders = session.execute(select).scalars().all()
            rows = [{column.name: read(order) for column, read in chosen} for order in orders]
        with copies() as copied:
            found = cells(shop.dataset(select, *(column for column, _ in chosen)), **request)
        assert found == as_python_rows(rows, names, **request), (number, str(select), names, request)
        fast += bool(copied)
    assert fast > 5 or not shop.is_fast


def test_each_shape_of_select_names_its_columns(shop):
    count = sa.func.count(Order.id).label("orders")
    grouped = sa.select(Customer.name, count).join(Order).group_by(Customer.name).order_by(Customer.name)
    assert file_of(shop.dataset(grouped)) == b"name,orders\nAnn,4\nbob,4\n"
    assert tuples(shop.dataset(grouped), where={"orders": {"gt": 3}}, order_by="name desc") == [("bob", 4), ("Ann", 4)]
    assert tuples(shop.dataset(grouped, Column("both", value=lambda row: f"{row.name} {row.orders}")), rows=1) == [
        ("Ann 4",)
    ]
    with pytest.raises(JobError, match="lacks: 'id'"):
        tuples(shop.dataset(grouped, resume_by="id"))
    assert cells(shop.dataset(sa.select(Customer).where(Customer.id == 1))) == [{"id": 1, "name": "Ann"}]
    assert cells(shop.dataset(sa.select(Customer.__table__).where(Customer.id == 1))) == [{"id": 1, "name": "Ann"}]
    pair = sa.select(Order, Customer).join(Order.customer).where(Order.id == 1)
    assert tuples(shop.dataset(pair, "id", "Customer__name", "notes__text")) == [(1, "bob", "x")]
    union = sa.union(sa.select(Customer.id), sa.select(Order.id).where(Order.id == 9)).order_by("id")
    assert tuples(shop.dataset(union)) == [(1,), (2,), (9,)]
    first = sa.select(Order).where(Order.id < 5).order_by(Order.id)
    expected = [(1, "x"), (2, "y"), (2, "x"), (3, "z"), (3, "y"), (3, "x"), (4, None)]
    assert tuples(shop.dataset(first, "id", "notes__text")) == expected
    assert tuples(shop.dataset(first.options(orm.joinedload(Order.notes)), "id", "notes__text")) == expected
    legacy = orm.Query(Order).join(Order.notes).filter(Order.id < 5).order_by(Order.id)
    assert tuples(shop.dataset(legacy, "id")) == [(1,), (2,), (3,)]
    described = shop.dataset(first, "total", "customer__name", "secret").describe().columns
    assert [each.type for each in described] == ["decimal", "text", None]
    for name in ("totl", "customer__nmae"):
        with pytest.raises(JobError, match=f"lacks: '{name}'"):
            tuples(shop.dataset(first, name))
    with shop.make() as session, pytest.raises(JobError, match="use SelectDataset"):
        testing.run(RowsDataset("d", lambda ctx: session.execute(first)))


def test_the_hosts_hooks_hold_on_every_path(shop):
    @sa.event.listens_for(shop.make, "do_orm_execute")
    def only_bobs(state):
        if state.is_select and not (state.is_column_load or state.is_relationship_load):
            criteria = [(Order, Order.customer_id == 2), (Note, Note.text != "x")]
            state.statement = state.statement.options(*(orm.with_loader_criteria(*each) for each in criteria))

    @sa.event.listens_for(shop.engine, "before_cursor_execute", retval=True)
    def rewrite(connection, cursor, sql, params, context, many):
        return sql.replace("424242", "10"), params

    select = sa.select(Order).where(Order.id <= sa.literal_column("424242")).order_by(Order.id)
    notes, expected = Column("notes__text", join=""), [(1, []), (4, []), (7, ["z", "y"]), (10, ["y"])]
    with copies() as copied:
        assert tuples(shop.dataset(select, "id", notes)) == expected
        assert tuples(shop.dataset(select, Column("id", value=lambda order: order.id), notes)) == expected
    assert len(copied) == shop.is_fast

    cache = {}

    @sa.event.listens_for(shop.make, "do_orm_execute")
    def cached(state):
        if (key := str(state.statement)) not in cache:
            cache[key] = state.invoke_statement().freeze()
        return cache[key]()

    for _ in range(2):
        assert tuples(shop.dataset(sa.select(Order.id).order_by(Order.id))) == [(1,), (4,), (7,), (10,)]


def test_a_session_of_the_hosts_is_left_as_it_was(shop):
    with shop.make() as session:
        session.add(Customer(id=3, name="new"))
        names = SelectDataset("d", sa.select(Customer.name).order_by(Customer.id), session=session)
        assert tuples(names) == [("Ann",), ("bob",), ("new",)]
        session.commit()
        assert len(tuples(names)) == 3
        assert not session.in_transaction()


def test_increments_keys_and_bundles(shop, tmp_path):
    least = [0]

    def orders(ctx):
        return sa.select(Order).where(Order.id > least[0])

    options = {"changed_by": "at", "resume_by": "id", "source_timezone": "UTC"}
    with Manager(workers=1, store=f"sqlite:///{tmp_path}/jobs.db", results=str(tmp_path / "results")) as jobs:
        jobs.register(shop.dataset(orders, "id", "customer__name", **options))
        jobs.register(SelectDataset("people", sa.select(Customer), session=shop.make))
        jobs.register(Bundle("both", datasets=["d", "people"]))

        def run(name, **request):
            job = jobs.wait(jobs.submit(name, request).id)
            assert job.status == "succeeded", job.error_detail
            return job

        first = run("d")
        with shop.make.begin() as session:
            session.get(Order, 2).at = datetime(2999, 1, 1)
            session.delete(session.get(Order, 4))
        second = run("d", since=first.next_since, with_keys=True)
        with jobs.open(second.id) as file:
            assert set(file.read().split()) - {b"12,Ann"} == {b"id,customer__name", b"2,"}
        assert (first.rows_done, second.keys.rows, run("both").rows_done) == (12, 11, 13)
        least[0] = 1
        assert "cursor_reset" in [each.code for each in run("d", since=second.next_since).warnings]


def test_flask_exports_a_select_or_a_query_of_flask_sqlalchemy(tmp_path):
    app, jobs, db = flask.Flask("host"), Manager(), SQLAlchemy()
    app.config.update(SECRET_KEY="for tests", TESTING=True, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/main.db")
    app.config["SQLALCHEMY_BINDS"] = {"other": f"sqlite:///{tmp_path}/other.db"}

    class Book(db.Model):
        __bind_key__ = "other"
        id = db.Column(db.Integer, primary_key=True)
        title = db.Column(db.String)

    @app.get("/select")
    def selected():
        return export(jobs, flask.request, db.select(Book), session=db.session, columns=["title"])

    @app.get("/query")
    def queried():
        return export(jobs, flask.request, Book.query.filter_by(id=1), columns=["title"])

    db.init_app(app)
    app.register_blueprint(blueprint(jobs, owner=lambda: "ann"), url_prefix="/exports")
    jobs.register(SelectDataset("books", lambda ctx: db.select(Book.title), session=db.session))
    with app.app_context():
        db.create_all()
        db.session.add(Book(title="Sea"))
        db.session.commit()
    with testing.isolated(jobs) as queue:
        jobs.submit("books")
        assert [app.test_client().get(path).status_code for path in ("/select", "/query")] == [202, 202]
        for _, job in zip(range(3), queue.drain(), strict=True):
            assert job.status == "succeeded", job.error_detail
            with jobs.open(job.id) as file:
                assert file.read() == b"title\nSea\n"


def test_a_select_of_a_table_gives_the_same_file_as_one_of_its_model(shop):
    table = Customer.__table__
    of_model = shop.dataset(lambda ctx: sa.select(Customer).order_by(Customer.id))
    for names in ([], [column.name for column in table.columns]):
        of_table = shop.dataset(lambda ctx: sa.select(table).order_by(table.c.id), *names)
        for format in ("csv", "jsonl", "parquet"):
            assert testing.run(of_table, {"format": format}).content == file_of(of_model, format=format)


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="select must be a function"):
        SelectDataset("d", Order, session=orm.Session)
    with pytest.raises(ConfigError, match="session must make a session"):
        SelectDataset("d", sa.select(Order), session=sa.create_engine("sqlite://"))
    with pytest.raises(JobError, match="must return a select, not list"):
        testing.run(SelectDataset("d", lambda ctx: [], session=orm.Session))
