"""Each cloud region's grid zone, PUE and yearly intensity."""

from pathlib import Path
from statistics import median

from tools.catalogue.sources import Table, read

# The last year with one method for all three clouds. For 2024, AWS's rows repeat 2023 and Google's are its
# own, lower, figures: one grid would look cleaner under one provider than under another.
_YEAR = "2023"
_GRAMS = "grid-carbon-intensity-average-consumption-annual"
_PUE = "power-usage-effectiveness"
_AZURE, _GOOGLE = "Microsoft Azure", "Google Cloud"
# The source has Azure's Washington site under the name of its Californian one.
_RENAMED = {"westus": "westus2"}
# Ours, by where each region is: the source lacks it, leaves its zone blank, or names another country's.
_ZONES = {
    _GOOGLE: {"europe-north2": "SE", "europe-west10": "DE", "me-central1": "QA"},
    _AZURE: {
        "canadacentral": "CA-ON",
        "canadaeast": "CA-QC",
        "centralindia": "IN-WE",
        "eastasia": "HK",
        "francecentral": "FR",
        "germanywestcentral": "DE",
        "israelcentral": "IL",
        "japaneast": "JP-TK",
        "japanwest": "JP-KN",
        "koreacentral": "KR",
        "southafricanorth": "ZA",
        "southindia": "IN-SO",
        "switzerlandnorth": "CH",
        "uaenorth": "AE",
        "uksouth": "GB",
        "ukwest": "GB",
        "westus": "US-CAL-CISO",
    },
}


def regions(folder: Path) -> Table:
    rows = sorted(read(folder / "Cloud_Region_Metadata.csv"), key=lambda row: row["year"])
    yearly = {row["em-zone-id"]: float(row[_GRAMS]) for row in rows if row["year"] == _YEAR and row[_GRAMS]}
    yearly.pop("", None)
    googles = {
        row["Google Cloud Region"]: float(row["Grid carbon intensity (gCO2eq / kWh)"])
        for row in read(folder / "gcp-2024.csv")
    }
    providers, zones, pues = dict.fromkeys(googles, _GOOGLE), {}, {}
    for row in rows:  # the latest year wins
        name = _RENAMED.get(row["cloud-region"], row["cloud-region"])
        if (name, row["em-zone-id"]) == ("northeurope", "FI"):  # listed twice; it is in Ireland
            continue
        providers[name] = row["cloud-provider"]
        zones[name] = row["em-zone-id"] or zones.get(name, "")
        if row[_PUE]:
            pues[name] = float(row[_PUE])
    for provider, placed in _ZONES.items():
        providers |= dict.fromkeys(placed, provider)
        zones |= placed

    def region(name: str) -> dict[str, object]:
        zone = zones.get(name, "")
        pue = pues.get(name) or median(pues[other] for other in pues if providers[other] == providers[name])
        grams, year = (yearly[zone], _YEAR) if zone in yearly else (googles.get(name), "2024")
        return {"name": name, "zone": zone, "pue": pue, "grams_per_kwh": grams, "year": grams and year}

    return [region(name) for name in sorted(providers)]
