"""The monthly report's figures and words, on days whose sums can be done by hand."""

import csv
import json
import re
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup
from msgspec import structs

from green_api.stored.savings import Saving, SavingKey
from green_api.stored.totals import (
    IDLE,
    LIST_PRICE,
    NO_EMBODIED,
    STAND_IN_POWER,
    ZONE_ADDED,
    Day,
    Details,
    Figures,
    Group,
    Restatement,
    Row,
    Site,
    SiteDay,
    Week,
)
from green_api.times import parse_time
from kubectl_green.options import By
from kubectl_green.report import export
from kubectl_green.report.data import as_csv, as_export, as_json
from kubectl_green.report.page import as_html
from kubectl_green.report.query import FunctionalUnit, Query, parse_month
from kubectl_green.report.records import Records
from kubectl_green.report.summary import Report
from kubectl_green.report.table import as_table

KWH, HOUR, DAY = 3.6e6, 3600, 86_400
OCTOBER, NOVEMBER = 20362, 20393  # their first days in 2025
NOW = parse_time("2025-12-03")
SHOP, LAB = Group("shop", "Deployment/web", "sales"), Group("lab", "Job/try", "")
HOME = Site("home", None, 1.5, 20, "EUR", "EUR", "GridZone home", is_cloud=False, credit="Data from A.")
CLOUD = Site(None, "eu-west-1", 1.5, None, "USD", includes_electricity=True, is_yearly=True, is_cloud=True)


def row(kwh, grams_per_kwh=400, market=20, marks=0, **more):
    """At a PUE of 1.5. Each kWh at the node comes with a CPU-hour, 100 g embodied, and a node cost of 2."""
    joules, grams = kwh * KWH, kwh * 1.5 * (grams_per_kwh or 0)
    figures = Figures(
        joules, joules / 2, 0 if grams_per_kwh else joules, grams, kwh * 1.5 * (market or 0), kwh * 100
    )
    details = Details(
        facility_joules=joules * 1.5,
        market_joules=0 if market is None else joules,
        node_cost=kwh * 2,
        electricity_cost=0 if market is None else kwh * 1.5 * 0.2,
        joules_low=joules * 0.9,
        joules_high=joules * 1.1,
        marks=marks,
        grams_low=grams * 0.8,
        grams_high=grams * 1.25,
        embodied_low=kwh * 50,
        embodied_high=kwh * 200,
    )
    return Row(structs.replace(figures, cpu_seconds=kwh * HOUR, **more), 1, frozenset({"a meter"}), details)


def day(number, by_site, seconds=DAY, **more):
    return Day(number, {}, seconds, tuple(SiteDay(site, rows) for site, rows in by_site.items()), **more)


def records(*days, name="prod", now=NOW):
    return replace(Records.of([Week(now, days, name, "0.2.0")], now), name=name)


def month(*clusters, by=By.NAMESPACE, compare=None, **query):
    compare = compare and parse_month("", compare)
    return Report(clusters, Query(by, *parse_month("", "2025-11"), compare=compare, **query))


def in_json(*clusters, **query):
    return json.loads(as_json(month(*clusters, **query)))


def text_of(report):
    page = BeautifulSoup(as_html(report).replace("</t", " </t"), "html.parser")
    return " ".join(page.body.get_text().split())


MIXED = records(
    day(
        NOVEMBER,
        {
            HOME: {SHOP: row(10), IDLE: row(4)},
            CLOUD: {SHOP: row(2, 100, None, LIST_PRICE), LAB: row(4, 100, None, LIST_PRICE | STAND_IN_POWER)},
        },
    )
)


@pytest.mark.parametrize("by", By)
def test_every_line_multiplies_out_and_the_lines_add_up(by):
    no_grid = records(day(NOVEMBER + 1, {Site(pue=1.5): {SHOP: row(3, None, None)}}), name="edge")
    found = in_json(MIXED, no_grid, by=by)

    for line in (*found["rows"], found["total"]):
        assert line["energyJoules"] * line["pue"] == pytest.approx(line["facilityEnergyJoules"])
        product = line["gramsPerKwh"] and line["facilityEnergyJoules"] / KWH * line["gramsPerKwh"]
        assert product == pytest.approx(line["carbonGrams"])
    assert sum(each["carbonGrams"] or 0 for each in found["rows"]) == found["total"]["carbonGrams"] == 9300


def test_the_table_multiplies_out_and_marks_what_is_weak():
    rows = {
        line.split()[0]: line.split()[1:] for line in as_table(month(MIXED, by=By.ZONE)).splitlines()[2:5]
    }

    assert " ".join(rows["home"]) == "2 14.0 1.50 21.0 400 8,400 420 1,400 32.20 EUR 50 1"
    assert " ".join(rows["(eu-west-1)"]) == "2 6.00 1.50 9.00 100 900 - 600 12.00 USD 50 1,L,W"
    assert " ".join(rows["(total)"]).startswith(
        "4 20.0 1.50 30.0 310 9,300 >420 2,000 32.20 EUR and 12.00 USD"
    )


def test_currencies_are_never_added():
    lab, shop, _ = in_json(MIXED)["rows"]

    assert (lab["cost"], lab["currency"], lab["marketGrams"]) == (8, "USD", None)
    assert (shop["cost"], shop["currency"], shop["costByCurrency"]) == (None, None, {"EUR": 23, "USD": 4})
    assert list(csv.DictReader(as_csv(month(MIXED)).splitlines()))[1]["costByCurrency"] == "EUR 23.0; USD 4.0"


def test_a_clouds_electricity_is_scope_3_and_ones_own_is_scope_2():
    found = in_json(MIXED)

    assert [
        (each["scope"], each["category"], each["grams"], each["marketGrams"]) for each in found["scopes"]
    ] == [
        (2, None, 8400, 420),
        (3, 1, 900, None),
        (3, 1, 600, None),
        (3, 2, 1400, None),
    ]
    assert (found["total"]["scope2Grams"], found["total"]["scope3Grams"]) == (8400, 2900)
    assert "Scope 2 8.40 kg (6.7 to 11 kg)" in " ".join(as_table(month(MIXED)).split())


def test_the_sci_is_per_cpu_hour_or_per_the_users_unit():
    assert in_json(MIXED)["sci"] == {
        "unit": "CPU-hour",
        "count": 20,
        "gramsPerUnit": (9300 + 2000) / 20,
        "gramsPerUnitLow": (7440 + 1000) / 20,
        "gramsPerUnitHigh": (11625 + 4000) / 20,
        "isPartial": False,
    }
    assert "11.3 g per order" in text_of(month(MIXED, unit=FunctionalUnit("order", 1000)))


def test_a_month_that_spans_the_upgrade_has_unknown_where_the_old_days_lack_a_figure():
    old = Day(
        NOVEMBER, {SHOP: Row(Figures(10 * KWH, grams=6000, market_grams=6000), 1, {"GridZone home"})}, DAY
    )
    both = records(old, day(NOVEMBER + 1, {HOME: {SHOP: row(10)}}))
    found = in_json(both, by=By.ZONE)

    new, earlier = found["rows"]
    assert (new["zone"], new["gramsPerKwh"], earlier["zone"]) == ("home", 400, "(unknown)")
    assert (earlier["marketGrams"], earlier["cost"], earlier["savedByScalersGrams"]) == (None, None, None)
    total = found["total"]
    assert (total["carbonGrams"], total["joulesWithoutPue"], total["joulesWithoutNodePrice"]) == (
        12000,
        *[10 * KWH] * 2,
    )
    assert {
        total[key] for key in ("facilityEnergyJoules", "gramsPerKwh", "carbonGramsLow", "scope2Grams")
    } == {None}
    assert re.search("Saved ?Unknown", text_of(month(both)))
    assert "The cost lacks the price of the nodes that used 10.0 kWh (50% of the energy)." in text_of(
        month(both)
    )


def every_day(first, count, kwh, site=HOME):
    return [day(first + at, {site: {SHOP: row(kwh)}}) for at in range(count)]


def test_whole_months_are_compared_by_their_totals():
    both = records(*every_day(OCTOBER, 31, 10), *every_day(NOVEMBER, 30, 9.3))
    comparison = in_json(both, compare="2025-10")["comparison"]

    expected = {"value": 167_400, "compared": 186_000, "percent": -10, "percentPerDay": -7}
    assert comparison["changes"]["carbonGrams"] == comparison["rows"][0]["carbonGrams"] == expected
    assert "-10% against October 2025" in text_of(month(both, compare="2025-10"))


def test_an_outage_of_a_few_hours_is_named():
    short = day(NOVEMBER, {HOME: {SHOP: row(1)}}, seconds=DAY - 5 * HOUR)
    text = text_of(month(records(short, *every_day(NOVEMBER + 1, 29, 1))))

    assert "29.8 of 30 days recorded" in text
    assert "29.8 days are accounted for, and 5 h are not" in text


def test_a_day_just_begun_is_told_in_the_units_that_people_use():
    begun = records(day(NOVEMBER, {HOME: {SHOP: row(1)}}, seconds=31), now=NOVEMBER * DAY + 6 * HOUR)

    assert "31 s of 6 h recorded" in text_of(month(begun))
    for write in (as_table, as_csv, as_json, text_of):
        assert "31 s are accounted for, and 6 h are not" in write(month(begun))


def test_the_range_of_a_sum_that_lacks_a_part_has_no_upper_end():
    report = month(records(day(NOVEMBER, {HOME: {SHOP: row(1), LAB: row(99, None)}})))

    assert ">600 g (480 to >750 g)" in as_table(report)
    assert "Range: 480 to >750 g" in text_of(report)
    assert not re.search(r"480 to 750", as_table(report) + text_of(report))


def test_at_least_is_said_of_the_figure_that_lacks_a_part():
    unpriced = structs.replace(HOME, zone="lab", node_currency=None)
    text = text_of(month(records(day(NOVEMBER, {HOME: {SHOP: row(1)}, unpriced: {SHOP: row(1)}}))))

    assert "shop, took 1.20 kg (at least 2.60 EUR)" in text


def test_a_month_that_is_not_over_is_compared_by_the_day():
    both = records(*every_day(OCTOBER, 31, 10), *every_day(NOVEMBER, 10, 12), now=parse_time("2025-11-11"))
    report = month(both, compare="2025-10")

    assert "+20% a day against October 2025" in text_of(report)
    assert "November 2025 so far cost 276 EUR, and emitted 72.0 kg" in text_of(report)
    assert "-61%" not in text_of(report) + as_table(report)
    total = list(csv.DictReader(as_csv(report).splitlines()))[-1]
    assert (total["comparedMonth"], total["carbonChangePercentPerDay"]) == ("2025-10", "20.0")


def test_each_cluster_is_compared_by_its_own_recorded_days():
    steady = records(*every_day(OCTOBER, 31, 10), *every_day(NOVEMBER, 30, 10))
    young = records(*every_day(OCTOBER + 29, 2, 50), *every_day(NOVEMBER, 30, 50), name="young")

    assert in_json(steady, young, compare="2025-10")["comparison"]["changes"]["cost"]["percentPerDay"] == 0


@pytest.mark.parametrize(
    ("october", "others", "why"),
    [
        ([], [], "there are no totals for October 2025"),
        (
            [day(OCTOBER, {HOME: {SHOP: row(5), LAB: row(5, None)}})],
            [],
            "unlike gaps: Carbon, location-based",
        ),
        (every_day(OCTOBER, 1, 10), [records(*every_day(NOVEMBER, 1, 1), name="new")], "has totals of new"),
    ],
)
def test_no_change_is_given_where_it_would_mislead(october, others, why):
    found = in_json(records(*october, *every_day(NOVEMBER, 1, 10)), *others, compare="2025-10")

    change = found["comparison"]["changes"]["carbonGrams"]
    assert (change["percent"], change["percentPerDay"]) == (None, None)
    assert why in " ".join(found["notes"])


def test_a_comparison_marks_partial_sums_and_takes_no_missing_embodied_figure_for_a_change():
    november = day(NOVEMBER, {HOME: {SHOP: row(10), LAB: row(10, market=None, marks=NO_EMBODIED)}})
    report = month(records(*every_day(OCTOBER, 1, 20), november), compare="2025-10")

    table = " ".join(as_table(report).split())
    assert "Carbon, location-based 12.0 kg 12.0 kg 0%" in table
    assert "Carbon, market-based >300 g 600 g -" in table
    assert "Embodied carbon >2.00 kg 2.00 kg -" in table
    assert "SCI per CPU-hour >700 g 700 g -" in table


def saving(grams, cost=0.0, seconds=DAY / 2):
    return Saving(grams, KWH, cost, seconds=seconds, first=NOVEMBER * DAY, last=NOVEMBER * DAY + seconds)


SAVINGS = {
    SavingKey("tiers", False, *SHOP, "home", "EUR"): saving(300, 2),
    SavingKey("sleep", False, "dev", "Deployment/all", "", "home", "EUR"): saving(600, 3),
    SavingKey("defer", True, *SHOP, "home"): saving(150),
    SavingKey("consolidate", True, *["(off)"] * 3, "home", "EUR"): saving(1200, 9),
    SavingKey("pool", True, *LAB, unknown="no grid data"): saving(0),
}
SAVING = records(
    day(NOVEMBER, {HOME: {SHOP: row(6, saved_by_time=-60), LAB: row(1), IDLE: row(3)}}, savings=SAVINGS)
)


def test_every_lever_has_its_saving_and_a_trial_is_never_added_to_them():
    found = in_json(SAVING)

    by_lever = {each["lever"]: each["savedGrams"] for each in found["levers"]}
    assert by_lever == {"sleep": 600, "tiers": 300, "consolidate": 0, "place": 0, "defer": -60}
    assert [found["saved"][key] for key in ("savedGrams", "savedPercent", "savedCost")] == [840, 14, 5]
    assert found["total"]["carbonGrams"] == 6000
    dev = found["rows"][0]
    assert (dev["namespace"], dev["carbonGrams"], dev["savedBySleepGrams"]) == ("dev", 0, 600)


def test_power_limits_are_a_lever_of_their_own_and_no_scaler():
    limits = {SavingKey("power-limits", False, *LAB, "home"): saving(90)}
    found = in_json(records(day(NOVEMBER, {HOME: {LAB: row(1)}}, savings=limits)))

    assert (found["levers"][0]["lever"], found["saved"]["savedGrams"]) == ("power-limits", 90)
    assert [found["total"][key] for key in ("savedByPowerLimitsGrams", "savedByScalersGrams")] == [90, 0]


def test_what_dispatch_saves_elsewhere_is_no_share_of_the_managers_own_carbon():
    sent = {SavingKey("dispatch", False, *LAB, "north"): saving(9000)}
    report = records(day(NOVEMBER, {HOME: {LAB: row(1)}}, savings=sent))
    found = in_json(report)

    assert [found["levers"][0][key] for key in ("lever", "savedGrams", "savedPercent")] == [
        "dispatch",
        9000,
        None,
    ]
    assert (found["saved"]["savedGrams"], found["saved"]["savedPercent"]) == (9000, None)
    assert list(csv_total(month(report)).items())[-4] == ("dispatchSavedGrams", "9000.0")


def csv_total(report):
    return list(csv.DictReader(as_csv(report).splitlines()))[-1]


def test_the_csv_has_each_lever_and_its_trial_in_the_same_columns_every_month():
    total = csv_total(month(SAVING))

    grams = [total[f"{lever}SavedGrams"] for lever in ("sleep", "tiers", "defer", "budget")]
    assert grams == ["600.0", "300.0", "-60.0", ""]
    assert (total["tiersSavedCostByCurrency"], total["tiersWouldSaveGrams"]) == ("EUR 2.0", "")
    trial = total["consolidateWouldSaveGrams"], total["consolidateWouldSaveCostByCurrency"]
    assert trial == ("1200.0", "EUR 9.0")
    assert "sleep: the workloads left running" in total["baselines"]
    assert list(total) == list(csv_total(month(MIXED, compare="2025-10")))


def test_the_csv_has_the_categories_of_scope_3_and_the_range_of_the_sci():
    total = csv_total(month(MIXED))

    assert (total["scope3Category1Grams"], total["scope3Category2Grams"]) == ("1500.0", "1400.0")
    assert (total["sciGramsPerUnitLow"], total["sciGramsPerUnitHigh"]) == ("422.0", "781.25")
    assert (total["methodSources"], total["clusterUids"]) == ("GridZone home; a meter", "prod")
    assert csv_total(month(SAVING))["scope3Category1Grams"] == "0.0"


def test_the_page_shows_no_zero_for_a_lever_that_did_nothing():
    idle, busy = text_of(month(MIXED)), text_of(month(SAVING))

    assert re.search("Saved ?Nothing ?No lever has recorded a saving", idle)
    assert not re.search(r"\b(?<![.,])0 g", idle + busy)
    assert "Scaling by tiers" in busy
    assert "Choosing a cleaner node" not in busy


def test_a_saving_that_has_no_figure_is_not_summed_to_zero():
    cron = {SavingKey("sleep", False, *LAB, unknown="nobody knows"): saving(0)}
    cluster = records(day(NOVEMBER, {HOME: {SHOP: row(1)}}, savings=cron))

    assert in_json(cluster)["saved"]["savedGrams"] is None
    assert "Saved: an unknown amount." in as_table(month(cluster))
    assert re.search("Saved, by estimate ?Unknown", text_of(month(cluster)))


def test_a_trial_has_a_sum_of_the_days_that_it_ran_and_names_its_workloads():
    trial = in_json(SAVING)["trial"]

    assert [trial["total"][key] for key in ("savedGrams", "savedPercent", "savedCost")] == [1350, 22.5, 9]
    assert [(each["workload"], each["savedGrams"]) for each in trial["workloads"]] == [
        ("Deployment/web", 150),
        ("Job/try", None),
    ]
    assert in_json(SAVING, namespace="shop")["trial"]["total"]["savedGrams"] == 150
    for text in (as_table(month(SAVING)), text_of(month(SAVING))):
        assert re.search(r"(?s)would have saved.*1\.35 kg.*shop +Deployment/web", text)
        assert "no grid data" in text.lower()


def test_a_namespace_that_began_with_its_trial_saves_no_more_than_it_emitted():
    minute = {SavingKey("defer", True, *SHOP, "home"): saving(150, seconds=60)}
    cluster = records(day(NOVEMBER, {HOME: {SHOP: row(1), IDLE: row(99)}}, savings=minute))

    trial = in_json(cluster, namespace="shop")["trial"]

    assert (trial["carbonGrams"], trial["total"]["savedPercent"]) == (600, 25)


RESTATED = records(
    *(
        day(number, {HOME: {SHOP: row(10)}}, restatements=(Restatement(NOW, ZONE_ADDED, "home", 5000, 6000),))
        for number in (NOVEMBER - 1, NOVEMBER, NOVEMBER + 1)
    )
)


@pytest.mark.parametrize("write", [as_table, as_json, as_csv, text_of])
def test_every_format_tells_of_a_restatement_and_names_its_cluster_version_and_sources(write):
    text = " ".join(write(month(RESTATED)).split())

    assert "Restated on 2025-12-03: GridZone home was added" in text
    assert "1 Nov 2025 to 2 Nov 2025 in prod by +2.00 kg" in text
    assert all(each in text for each in ("0.2.0", "a meter", "Data from A."))
    assert write is as_table or "A cloud's electricity is its provider's scope 2" in text


def test_a_namespace_learns_of_a_restatement_but_not_of_the_clusters_grams():
    found = in_json(RESTATED, namespace="shop")

    assert (found["restatedGrams"], found["restatements"][0]["changeGrams"]) == (None, None)
    assert found["records"]["clusters"][0]["days"][0]["restatements"][0]["gramsBefore"] == 0


def test_a_namespace_is_not_told_of_a_restatement_of_a_zone_that_it_did_not_use():
    change = Restatement(NOW, ZONE_ADDED, "home", 5000, 6000)
    cluster = records(day(NOVEMBER, {HOME: {SHOP: row(10)}, CLOUD: {LAB: row(1)}}, restatements=(change,)))
    found = in_json(cluster, namespace="lab")

    assert (found["restatedGrams"], found["restatements"]) == (0, [])


@pytest.mark.parametrize("cluster", [MIXED, SAVING, RESTATED])
def test_an_export_keeps_all_that_a_report_shows(cluster, tmp_path):
    (path := tmp_path / "month.json").write_text(as_export(month(cluster)))

    assert in_json(*export.read(path), by=By.WORKLOAD) == in_json(cluster, by=By.WORKLOAD)


@pytest.mark.parametrize("by", By)
def test_the_page_loads_nothing_and_names_stay_text(by):
    name = '<img src="x"><script>é</script>'
    site, group = structs.replace(HOME, zone=name, credit=name), Group(name, name, name)
    savings = {SavingKey(name, is_observed, *group, name): saving(5) for is_observed in (False, True)}
    restatements = (Restatement(NOW, ZONE_ADDED, name, 1, 2),)
    days = (
        day(at, {site: {group: row(1)}}, savings=savings, restatements=restatements)
        for at in (OCTOBER, NOVEMBER)
    )
    html = as_html(month(records(*days, name=name), by=by, compare="2025-10", unit=FunctionalUnit(name, 5)))

    page = BeautifulSoup(html, "html.parser")
    assert name in page.body.get_text()
    assert not page.select("script, img, link, iframe, [src], [href]:not([href^='#'])")
    assert html.isascii()
    assert "url(" not in html


@pytest.mark.parametrize("namespace", [None, "shop", "absent"])
@pytest.mark.parametrize(
    "stored",
    [
        Day(NOVEMBER, {SHOP: Row(Figures(KWH, 0, KWH), 1, {"no average intensity"})}, HOUR),
        Day(NOVEMBER, {SHOP: Row(Figures(KWH, grams=9), 1, {"x"}), LAB: Row(pods=1)}, HOUR),
        day(NOVEMBER, {HOME: {SHOP: row(1, 1e-9)}}, savings={SavingKey("pool", True, *SHOP): Saving()}),
    ],
)
def test_a_page_with_gaps_has_no_none_on_it(stored, namespace):
    report = month(records(stored), namespace=namespace, compare="2025-10")

    assert not re.search(r"\b(None|nan|inf)\b", text_of(report) + as_table(report))
