# Generated from the models in green_api.resources by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gridzones.green-scheduler.io
spec:
  group: green-scheduler.io
  scope: Cluster
  names:
    kind: GridZone
    plural: gridzones
    singular: gridzone
    categories:
    - green
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: g/kWh
      type: number
      jsonPath: .status.gramsPerKwh
      priority: 0
    - name: Renewable%
      type: number
      jsonPath: .status.renewablePercent
      priority: 0
    - name: Signal
      type: string
      jsonPath: .status.signal
      priority: 0
    - name: Forecast
      type: string
      jsonPath: .status.forecastSource
      priority: 0
    - name: Error%
      type: number
      jsonPath: .status.forecastErrorPercent
      priority: 0
    - name: History(h)
      type: integer
      jsonPath: .status.historyHours
      priority: 1
    - name: PUE
      type: number
      jsonPath: .spec.pue
      priority: 0
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
      priority: 0
    - name: Price/kWh
      type: number
      jsonPath: .status.pricePerKwh
      priority: 0
    - name: Currency
      type: string
      jsonPath: .status.currency
      priority: 0
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: The electricity that some nodes draw.
        required:
        - spec
        type: object
        properties:
          spec:
            description: Which nodes draw from the zone, how clean it is, and what it costs.
            required:
            - source
            type: object
            x-kubernetes-validations:
            - message: a remote zone has no nodes here, so leave out its nodeSelector
              rule: '!(has(self.remote) && self.remote && has(self.nodeSelector))'
            properties:
              nodeSelector:
                description: 'The zone''s nodes. Absent: every node that no other zone claims, or none if the zone
                  is remote or lists clusters.'
                type: object
                properties:
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must have exactly these values.
                    maxProperties: 64
                    type: object
                  matchExpressions:
                    description: Further requirements.
                    items:
                      description: One requirement on a label.
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1024
                          type: array
                    maxItems: 64
                    type: array
              remote:
                description: The zone supplies no node of this cluster, now or later. Set it for a zone that is
                  only where a Job's data comes from, or is copied to.
                type: boolean
              clusters:
                description: 'On MultiKueue''s manager: the worker clusters that draw from this zone.'
                items:
                  description: One of MultiKueue's worker clusters.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The name of its MultiKueueCluster.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    capacity:
                      additionalProperties:
                        maxLength: 32
                        minimum: 0
                        pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                        x-kubernetes-int-or-string: true
                      maxProperties: 16
                      type: object
                      description: 'The quota that it has for dispatched work, by resource, such as cpu: 64 and
                        nvidia.com/gpu: 8. Plans then keep within it, and work goes straight to another cluster
                        when it is full. A resource that is left out has no bound. Absent: room is taken for granted
                        until the cluster fails to admit in time.'
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              priority:
                description: Of several zones that select a node or list a cluster, the highest priority wins, then
                  the first name.
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              pue:
                maximum: 10
                minimum: 1
                type: number
                description: 'Power usage effectiveness: the site''s energy over its servers'' energy. The default
                  is the catalogue''s for a node in a known cloud region, else 1.'
              averageGramsPerKwh:
                maximum: 5000
                minimum: 0
                type: number
                description: The grid's yearly average. Footprints use it where the source is marginal or has no
                  data. The default is the catalogue's for a node in a known cloud region.
              marketGramsPerKwh:
                maximum: 5000
                minimum: 0
                type: number
                description: The market-based factor of the site's contracts. It is reported beside the location-based
                  footprint, and steers nothing.
              source:
                description: Where the intensity comes from. Give exactly one.
                maxProperties: 1
                minProperties: 1
                type: object
                properties:
                  fixed:
                    description: One intensity for all time, such as the grid's yearly mean.
                    required:
                    - gramsPerKwh
                    type: object
                    properties:
                      gramsPerKwh:
                        description: Grams of CO2 equivalent per kWh.
                        maximum: 5000
                        minimum: 0
                        type: number
                  configMap:
                    description: A CSV with the columns time, intensity (g/kWh) and optionally renewable (percent),
                      whose rows in the future are the forecast. Or the ConfigMap of Azure's carbon intensity exporter.
                    required:
                    - name
                    type: object
                    properties:
                      namespace:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The ConfigMap's namespace. The default is the scheduler's.
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                        description: The key that holds the CSV. Needed only where there are several.
                      columns:
                        description: The headings of a CSV's columns, where they are not those of a known format.
                        type: object
                        properties:
                          time:
                            maxLength: 200
                            minLength: 1
                            type: string
                            description: The column of times. A time with no offset is in UTC.
                          intensity:
                            maxLength: 200
                            minLength: 1
                            type: string
                            description: The column of intensities, in g/kWh.
                          renewable:
                            maxLength: 200
                            minLength: 1
                            type: string
                            description: 'The column of renewable shares, in percent. Absent: none is read.'
                      marginal:
                        description: Whether the intensities are marginal ones, such as WattTime's. The default
                          is average.
                        type: boolean
                  electricityMaps:
                    description: 'Electricity Maps: the average life-cycle intensity. A free key will do.'
                    required:
                    - zone
                    - secretRef
                    type: object
                    properties:
                      zone:
                        description: Their name for the zone, such as DE or US-CAL-CISO.
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*$
                        type: string
                      secretRef:
                        description: The Secret, in the scheduler's namespace, that holds the API key.
                        required:
                        - name
                        type: object
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The key within the Secret. The default is token.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                      url:
                        description: The base URL, which may end in /v3 or /v4. The default is https://api.electricitymaps.com/v3.
                          The Secret must list any other host in its annotation green-scheduler.io/allowed-hosts.
                        maxLength: 2048
                        pattern: ^https?://[^/?# ]+(/[^?# ]*)?$
                        type: string
                  wattTime:
                    description: 'WattTime: the marginal intensity, unless signalType says otherwise.'
                    required:
                    - region
                    - secretRef
                    type: object
                    properties:
                      region:
                        description: Their name for the region, such as CAISO_NORTH.
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*$
                        type: string
                      signalType:
                        description: co2_moer, the default, is marginal. co2_aoer is average.
                        enum:
                        - co2_moer
                        - co2_aoer
                        type: string
                      secretRef:
                        description: The Secret, in the scheduler's namespace, with the keys username and password.
                        required:
                        - name
                        type: object
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                      url:
                        description: The base URL. The default is https://api.watttime.org. The Secret must list
                          any other host in its annotation green-scheduler.io/allowed-hosts.
                        maxLength: 2048
                        pattern: ^https?://[^/?# ]+(/[^?# ]*)?$
                        type: string
                  neso:
                    description: 'NESO: the average intensity of generation in Great Britain, or in one region of
                      it. Needs no key.'
                    type: object
                    x-kubernetes-validations:
                    - message: give regionId or postcode, not both
                      rule: '!(has(self.regionId) && has(self.postcode))'
                    properties:
                      regionId:
                        maximum: 18
                        minimum: 1
                        type: integer
                        description: The region's number, such as 13 for London.
                      postcode:
                        maxLength: 4
                        pattern: ^[A-Za-z]{1,2}[0-9][A-Za-z0-9]?$
                        type: string
                        description: The first half of a postcode, such as RG10.
                      url:
                        description: The base URL. The default is https://api.carbonintensity.org.uk.
                        maxLength: 2048
                        pattern: ^https?://[^/?# ]+(/[^?# ]*)?$
                        type: string
                  energyCharts:
                    description: 'Energy-Charts: the average intensity of a European country. Needs no key.'
                    required:
                    - country
                    type: object
                    properties:
                      country:
                        description: The country's code, such as de.
                        maxLength: 8
                        pattern: ^[A-Za-z]{2,8}$
                        type: string
                      url:
                        description: The base URL. The default is https://api.energy-charts.info.
                        maxLength: 2048
                        pattern: ^https?://[^/?# ]+(/[^?# ]*)?$
                        type: string
                  carbonAwareSdk:
                    description: Your own instance of the Carbon Aware SDK's web API.
                    required:
                    - url
                    - location
                    type: object
                    properties:
                      url:
                        description: The base URL.
                        maxLength: 2048
                        pattern: ^https?://[^/?# ]+(/[^?# ]*)?$
                        type: string
                      location:
                        description: One of the names that its /locations lists, such as eastus.
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_. ]*$
                        type: string
                      marginal:
                        description: Whether it serves marginal intensities, as it does from WattTime. The default
                          is average.
                        type: boolean
              price:
                description: What the zone's electricity costs. Give exactly one of fixed, timeOfUse, configMap
                  and energyCharts.
                type: object
                x-kubernetes-validations:
                - message: give exactly one of fixed, timeOfUse, configMap and energyCharts
                  rule: '[has(self.fixed), has(self.timeOfUse), has(self.configMap), has(self.energyCharts)].exists_one(given,
                    given)'
                - message: the prices of energyCharts are in EUR, and are never converted; leave currency out
                  rule: '!has(self.energyCharts) || !has(self.currency) || self.currency == ''EUR'''
                properties:
                  currency:
                    pattern: ^[A-Z]{3}$
                    type: string
                    description: The ISO 4217 code of the prices' currency. The default is USD, or EUR for energyCharts.
                  surchargePerKwh:
                    description: What is added to every price, such as the network fees and taxes on top of a market's
                      price.
                    maximum: 1000000
                    minimum: -1000000
                    type: number
                  fixed:
                    description: One price for all time.
                    required:
                    - perKwh
                    type: object
                    properties:
                      perKwh:
                        description: The price of a kWh, such as 0.25.
                        maximum: 1000000
                        minimum: -1000000
                        type: number
                  timeOfUse:
                    description: A price that goes by the day of the week and the time of day.
                    required:
                    - perKwh
                    - windows
                    type: object
                    properties:
                      perKwh:
                        description: The price of a kWh outside every window.
                        maximum: 1000000
                        minimum: -1000000
                        type: number
                      windows:
                        description: The hours that have another price. Where windows overlap, the first counts.
                        items:
                          description: A part of each week that has its own price.
                          required:
                          - perKwh
                          type: object
                          properties:
                            days:
                              description: 'The days on which it starts, such as Mon, Tuesday, Mon-Fri, weekdays
                                or weekend. Absent: every day.'
                              items:
                                maxLength: 24
                                pattern: (?i)^((mon(day)?|tue(s|sday)?|wed(nesday)?|thu(rs?|rsday)?|fri(day)?|sat(urday)?|sun(day)?)(
                                  ?- ?(mon(day)?|tue(s|sday)?|wed(nesday)?|thu(rs?|rsday)?|fri(day)?|sat(urday)?|sun(day)?))?|week(day|end)s?)$
                                type: string
                              maxItems: 7
                              type: array
                            start:
                              description: Such as 09:00. The default is midnight.
                              maxLength: 8
                              pattern: ^(([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2}|24:00)$
                              type: string
                            end:
                              description: If it is not after the start, it is on the next day. The default is midnight.
                              maxLength: 8
                              pattern: ^(([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2}|24:00)$
                              type: string
                            timeZone:
                              description: Such as Europe/Berlin. The default is UTC.
                              maxLength: 64
                              pattern: ^[A-Za-z][-+_/A-Za-z0-9]*$
                              type: string
                            perKwh:
                              description: The price of a kWh in this window.
                              maximum: 1000000
                              minimum: -1000000
                              type: number
                        maxItems: 32
                        minItems: 1
                        type: array
                        x-kubernetes-validations:
                        - message: timeZone must be a name such as Europe/Berlin
                          rule: self.all(window, !has(window.timeZone) || timestamp(0).getHours(window.timeZone)
                            >= 0)
                  configMap:
                    description: A CSV with the columns time and price. Prices are per kWh, unless their heading
                      says MWh.
                    required:
                    - name
                    type: object
                    properties:
                      namespace:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The ConfigMap's namespace. The default is the scheduler's.
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                        description: The key that holds the CSV. Needed only where there are several.
                      columns:
                        description: The headings of a CSV's columns, where they are not time and price.
                        type: object
                        properties:
                          time:
                            maxLength: 200
                            minLength: 1
                            type: string
                            description: The column of times. A time with no offset is in UTC.
                          price:
                            maxLength: 200
                            minLength: 1
                            type: string
                            description: The column of prices.
                  energyCharts:
                    description: 'Energy-Charts: the day-ahead market''s price in a European bidding zone, in euros.
                      Needs no key.'
                    required:
                    - biddingZone
                    type: object
                    properties:
                      biddingZone:
                        description: Their name for the bidding zone, such as DE-LU, FR or DK1.
                        maxLength: 32
                        pattern: ^[A-Za-z]{2}[-A-Za-z0-9()]*$
                        type: string
                      url:
                        description: The base URL. The default is https://api.energy-charts.info.
                        maxLength: 2048
                        pattern: ^https?://[^/?# ]+(/[^?# ]*)?$
                        type: string
          status:
            description: The zone as the scheduler sees it.
            type: object
            properties:
              conditions:
                description: The Ready condition, and Priced for a resource that has a source of prices.
                items:
                  description: One aspect of the resource's state.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: 'Ready: whether the scheduler applies this resource. Priced: whether its source
                        of prices works.'
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in one sentence.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this describes.
                type: array
              gramsPerKwh:
                type: number
                description: The intensity now. Absent when no data covers the present.
              observedAt:
                format: date-time
                type: string
                description: When that intensity began to hold.
              renewablePercent:
                type: number
                description: The renewable share now, where the source gives one.
              signal:
                enum:
                - Average
                - Marginal
                type: string
                description: The kind of intensity.
              forecastSource:
                enum:
                - Source
                - Learned
                - SourceAndLearned
                - None
                type: string
                description: Whether the forecast is the source's own, learned from the zone's history, or one after
                  the other.
              forecastUntil:
                format: date-time
                type: string
                description: Where the forecast ends.
              forecastErrorPercent:
                type: number
                description: The mean absolute percentage error of past forecasts, up to a day ahead. Absent until
                  known.
              forecast:
                items:
                  description: One step of the forecast, which holds until the next.
                  required:
                  - time
                  type: object
                  properties:
                    time:
                      description: When it begins.
                      format: date-time
                      type: string
                    gramsPerKwh:
                      type: number
                      description: Its intensity. Absent in a gap, and in the last step, which only marks the end.
                type: array
                description: What pods are planned on, from the present step to two days ahead. More than 100 steps
                  are given as hourly means.
              historyHours:
                type: integer
                description: How many hours of the past are known.
              credit:
                type: string
                description: Whose data this is, where its licence asks that it be said wherever the data is shown.
              pricePerKwh:
                type: number
                description: The price of electricity now, with its surcharge. Absent when no price covers the present.
              currency:
                type: string
                description: The currency of that price.
              priceUntil:
                format: date-time
                type: string
                description: Where the known prices end. Absent for a fixed or time-of-use price.
              priceCredit:
                type: string
                description: Whose prices these are, and under which licence.
              nodes:
                type: integer
                description: How many nodes draw from this zone.
