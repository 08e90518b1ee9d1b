apiVersion: v2
name: plumb
description: A replacement for the Vertical Pod Autoscaler's recommender
version: 0.1.0
appVersion: dev
