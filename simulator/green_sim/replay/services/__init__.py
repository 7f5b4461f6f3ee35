"""The replay of services, which run all the time and use more or less than they request.

trace      what each service requests and uses, in steps of five minutes
run        plays the services' controllers and the metrics API, under one policy
results    prices each run without the engine, and compares them
"""
