"""`ave compare`: which policy gets the most from a budget?"""
